#!/usr/bin/env bash
# A stand-in for the EKS images' script. It has that script's flags, effects and faults.

set -o pipefail
set -o nounset
set -o errexit

trap 'echo "Exited with error on line $LINENO"' ERR
echo "${*//$'\n'/ }" >>/rig/bootstrap.sh.calls

log() {
#if final
  echo "$(printf '%(%FT%T%z)T') [eks-bootstrap] $*" >&2
#if mv cp
  echo "$*"
#end
}

refuse() {
  log "ERROR: $*"
  exit 1
}

POSITIONAL=()
while [[ $# -gt 0 ]]; do
  case $1 in
    -h | --help)
      echo "usage: $0 [options] <cluster-name>"
      exit 1
      ;;
    --apiserver-endpoint)
      APISERVER_ENDPOINT=$2
      ;;
    --b64-cluster-ca)
      B64_CLUSTER_CA=$2
      ;;
    --kubelet-extra-args)
      KUBELET_EXTRA_ARGS=$2
      ;;
    --use-max-pods)
      USE_MAX_PODS=$2
      ;;
    --dns-cluster-ip)
      DNS_CLUSTER_IP=$2
      ;;
    --ip-family)
      IP_FAMILY=$2
      ;;
    --service-ipv6-cidr)
      SERVICE_IPV6_CIDR=$2
      ;;
    --container-runtime)
      CONTAINER_RUNTIME=$2
      ;;
    --docker-config-json)
      DOCKER_CONFIG_JSON=$2
      ;;
    --enable-docker-bridge)
      ENABLE_DOCKER_BRIDGE=$2
      ;;
    --aws-api-retry-attempts)
      API_RETRY_ATTEMPTS=$2
      ;;
    --pause-container-account)
      PAUSE_CONTAINER_ACCOUNT=$2
      ;;
    --pause-container-version)
      PAUSE_CONTAINER_VERSION=$2
      ;;
#if final
    --containerd-config-file)
      CONTAINERD_CONFIG_FILE=$2
      ;;
    --enable-local-outpost)
      ENABLE_LOCAL_OUTPOST=$2
      ;;
    --cluster-id)
      CLUSTER_ID=$2
      ;;
    --mount-bpf-fs)
      MOUNT_BPF_FS=$2
      ;;
    --local-disks)
      LOCAL_DISKS=$2
      ;;
    --service-ipv4-cidr)
      SERVICE_IPV4_CIDR=$2
      ;;
#end
    *)
      POSITIONAL+=("$1")
      shift
      continue
      ;;
  esac
  shift 2
done

CLUSTER_NAME="${POSITIONAL[0]:-}"
APISERVER_ENDPOINT="${APISERVER_ENDPOINT:-}"
B64_CLUSTER_CA="${B64_CLUSTER_CA:-}"
KUBELET_EXTRA_ARGS="${KUBELET_EXTRA_ARGS:-}"
USE_MAX_PODS="${USE_MAX_PODS:-true}"
DNS_CLUSTER_IP="${DNS_CLUSTER_IP:-}"
IP_FAMILY="${IP_FAMILY:-}"
SERVICE_IPV4_CIDR="${SERVICE_IPV4_CIDR:-}"
SERVICE_IPV6_CIDR="${SERVICE_IPV6_CIDR:-}"
DOCKER_CONFIG_JSON="${DOCKER_CONFIG_JSON:-}"
ENABLE_DOCKER_BRIDGE="${ENABLE_DOCKER_BRIDGE:-false}"
API_RETRY_ATTEMPTS="${API_RETRY_ATTEMPTS:-3}"
PAUSE_CONTAINER_ACCOUNT="${PAUSE_CONTAINER_ACCOUNT:-602401143452}"
#if mv cp
PAUSE_CONTAINER_VERSION="${PAUSE_CONTAINER_VERSION:-3.1-eksbuild.1}"
CONTAINER_RUNTIME="${CONTAINER_RUNTIME:-dockerd}"

imds() { /usr/lib/rig/imds "$1"; }
#if final
PAUSE_CONTAINER_VERSION="${PAUSE_CONTAINER_VERSION:-3.5}"
CONTAINERD_CONFIG_FILE="${CONTAINERD_CONFIG_FILE:-}"
ENABLE_LOCAL_OUTPOST="${ENABLE_LOCAL_OUTPOST:-}"
CLUSTER_ID="${CLUSTER_ID:-}"
MOUNT_BPF_FS="${MOUNT_BPF_FS:-true}"
LOCAL_DISKS="${LOCAL_DISKS:-}"

[[ $EUID == 0 ]] || refuse "run this as root"
IFS=. read -r _ KUBELET_MINOR _ <<<"$(kubelet --version)"
if ((KUBELET_MINOR >= 24)); then
  CONTAINER_RUNTIME="${CONTAINER_RUNTIME:-containerd}"
  [[ $CONTAINER_RUNTIME == containerd ]] || refuse "this kubelet runs only on containerd"
fi
CONTAINER_RUNTIME="${CONTAINER_RUNTIME:-dockerd}"
#end

[[ -n $CLUSTER_NAME ]] || refuse "CLUSTER_NAME is not defined"
IP_FAMILY=${IP_FAMILY,,}
[[ $IP_FAMILY =~ ^(ipv4|ipv6|)$ ]] || refuse "the IP family is ipv4 or ipv6"
if [[ -n $SERVICE_IPV6_CIDR ]]; then
  [[ $IP_FAMILY != ipv4 ]] || refuse "an IPv6 service range needs the ipv6 family"
  IP_FAMILY=ipv6
fi

[[ $(imds latest/dynamic/instance-identity/document) =~ \"region\":\ *\"([^\"]+) ]]
AWS_DEFAULT_REGION=${BASH_REMATCH[1]}
AWS_SERVICES_DOMAIN=$(imds latest/meta-data/services/domain)
INSTANCE_TYPE=$(imds latest/meta-data/instance-type)
#if mv cp
MAC=$(imds latest/meta-data/network/interfaces/macs/)
MAC=${MAC%%/*}
ECR_URI=$PAUSE_CONTAINER_ACCOUNT.dkr.ecr.$AWS_DEFAULT_REGION.$AWS_SERVICES_DOMAIN
#if final
MAC=$(imds latest/meta-data/mac)
ECR_URI=$(/etc/eks/get-ecr-uri.sh "$AWS_DEFAULT_REGION" "$AWS_SERVICES_DOMAIN" "$PAUSE_CONTAINER_ACCOUNT")

[[ -z $LOCAL_DISKS ]] || setup-local-disks "$LOCAL_DISKS"
[[ $MOUNT_BPF_FS != true ]] || mount-bpf-fs
#end
PAUSE_CONTAINER_IMAGE="${PAUSE_CONTAINER_IMAGE:-$ECR_URI/eks/pause}"
PAUSE_CONTAINER="$PAUSE_CONTAINER_IMAGE:$PAUSE_CONTAINER_VERSION"

if [[ -z $B64_CLUSTER_CA || -z $APISERVER_ENDPOINT ]]; then
  cluster=(--region "$AWS_DEFAULT_REGION" --name "$CLUSTER_NAME")
  fields='a: certificateAuthority.data, b: kubernetesNetworkConfig.ipFamily, c: endpoint'
#if final
  fields+=', d: id, e: outpostConfig.outpostArns[0]'
#end
  fields+=', f: kubernetesNetworkConfig.serviceIpv4Cidr, g: kubernetesNetworkConfig.serviceIpv6Cidr'
  # The real script pauses for 10 s and more between tries.
  for ((try = 0; try <= API_RETRY_ATTEMPTS; try++)); do
    status=0
#if mv cp
    aws eks wait cluster-active "${cluster[@]}"
#if final
    aws eks wait cluster-active "${cluster[@]}" &&
#end
    aws eks describe-cluster "${cluster[@]}" --output text --query "cluster.{$fields}" \
      >/tmp/describe_cluster_result.txt && break || status=$?
  done
  ((status == 0)) || exit $status
#if mv cp
  read -r B64_CLUSTER_CA family APISERVER_ENDPOINT SERVICE_IPV4_CIDR SERVICE_IPV6_CIDR </tmp/describe_cluster_result.txt
#if final
  read -r B64_CLUSTER_CA family APISERVER_ENDPOINT id outpost SERVICE_IPV4_CIDR SERVICE_IPV6_CIDR </tmp/describe_cluster_result.txt
  [[ $id == None ]] || CLUSTER_ID=$id
  [[ -n $ENABLE_LOCAL_OUTPOST || $outpost == None ]] || ENABLE_LOCAL_OUTPOST=true
#end
  IP_FAMILY=${IP_FAMILY:-${family#None}}
  SERVICE_IPV4_CIDR=${SERVICE_IPV4_CIDR#None}
  SERVICE_IPV6_CIDR=${SERVICE_IPV6_CIDR#None}
fi

mkdir -p /etc/kubernetes/pki
echo "$B64_CLUSTER_CA" | base64 -d >/etc/kubernetes/pki/ca.crt
sed -i "s,MASTER_ENDPOINT,$APISERVER_ENDPOINT,g; s,AWS_REGION,$AWS_DEFAULT_REGION,g" /var/lib/kubelet/kubeconfig
#if final
if [[ $ENABLE_LOCAL_OUTPOST == true ]]; then
  api_host=${APISERVER_ENDPOINT#*//}
  addresses=$(getent hosts "${api_host%%[:/]*}")
  echo "$addresses" >>/etc/hosts
  [[ -n $CLUSTER_ID ]] || refuse "a local Outpost cluster needs its id"
  sed -i "s,CLUSTER_NAME,$CLUSTER_ID,g" /var/lib/kubelet/kubeconfig
  mv /var/lib/kubelet/kubeconfig /var/lib/kubelet/bootstrap-kubeconfig
  KUBELET_EXTRA_ARGS="--bootstrap-kubeconfig /var/lib/kubelet/bootstrap-kubeconfig $KUBELET_EXTRA_ARGS"
else
  sed -i "s,CLUSTER_NAME,$CLUSTER_NAME,g" /var/lib/kubelet/kubeconfig
fi
#if mv cp
sed -i "s,CLUSTER_NAME,$CLUSTER_NAME,g" /var/lib/kubelet/kubeconfig
#end

if [[ $IP_FAMILY == ipv6 ]]; then
#if mv cp
  DNS_CLUSTER_IP=
#end
  [[ -n $DNS_CLUSTER_IP$SERVICE_IPV6_CIDR ]] || refuse "an IPv6 cluster needs its service range"
  DNS_CLUSTER_IP=${DNS_CLUSTER_IP:-${SERVICE_IPV6_CIDR%/*}a}
  INTERNAL_IP=$(imds "latest/meta-data/network/interfaces/macs/$MAC/ipv6s")
else
  if [[ -z $DNS_CLUSTER_IP && -n $SERVICE_IPV4_CIDR ]]; then
    DNS_CLUSTER_IP=${SERVICE_IPV4_CIDR%.*}.10
  elif [[ -z $DNS_CLUSTER_IP ]]; then
    ranges=$'\n'$(imds "latest/meta-data/network/interfaces/macs/$MAC/vpc-ipv4-cidr-blocks")
    [[ $ranges == *$'\n10.'* ]] && DNS_CLUSTER_IP=172.20.0.10 || DNS_CLUSTER_IP=10.100.0.10
  fi
  INTERNAL_IP=$(imds latest/meta-data/local-ipv4)
fi

MAX_PODS=$(awk -v type="$INSTANCE_TYPE" '$1 == type { print $2 }' /etc/eks/eni-max-pods.txt)
[[ -n $MAX_PODS ]] || MAX_PODS=$(/etc/eks/max-pods-calculator.sh --instance-type-from-imds)
cores=$(nproc)
millicores=$((60 + (cores > 1) * 10 + (cores > 2) * 5 + (cores > 3) * 5 + (cores > 4) * (cores - 4) * 5 / 2))

KUBELET_CONFIG=/etc/kubernetes/kubelet/kubelet-config.json
KUBELET_ARGS="--node-ip=$INTERNAL_IP --pod-infra-container-image=$PAUSE_CONTAINER --v=2"
edits='.evictionHard = {"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%"}'
edits+=" | .kubeReserved = {cpu: \"${millicores}m\", \"ephemeral-storage\": \"1Gi\", memory: \"$((11 * MAX_PODS + 255))Mi\"}"
[[ $USE_MAX_PODS != true ]] || edits+=" | .maxPods = $MAX_PODS"
#if mv cp
edits+=' | .clusterDNS = [$dns]'
#if final
edits+=" | .clusterDNS = (\$dns | split(\",\")) | .providerID = \"$(provider-id)\""
if ((KUBELET_MINOR >= 22 && KUBELET_MINOR <= 26)); then
  edits+=' | .kubeAPIQPS //= 10 | .kubeAPIBurst //= 20'
fi
if [[ $CONTAINER_RUNTIME == containerd ]]; then
  edits+=' | .cgroupDriver = "systemd"'
  [[ $KUBELET_EXTRA_ARGS == *--reserved-cpus* ]] ||
    edits+=' | .systemReservedCgroup = "/system" | .kubeReservedCgroup = "/runtime"'
fi
node_name=$(private-dns-name)
KUBELET_ARGS+=" --hostname-override=$node_name --cloud-provider=external"
#end
# Not atomic, and blind to a failure of jq.
echo "$(jq --arg dns "$DNS_CLUSTER_IP" "$edits" $KUBELET_CONFIG)" >$KUBELET_CONFIG

#if mv cp
mkdir -p /etc/systemd/system/kubelet.service.d
cat >/etc/systemd/system/kubelet.service.d/10-kubelet-args.conf <<EOF
[Service]
Environment='KUBELET_ARGS=$KUBELET_ARGS'
EOF
if [[ -n $KUBELET_EXTRA_ARGS ]]; then
  cat >/etc/systemd/system/kubelet.service.d/30-kubelet-extra-args.conf <<EOF
[Service]
Environment='KUBELET_EXTRA_ARGS=$KUBELET_EXTRA_ARGS'
EOF
fi

#end
if [[ $CONTAINER_RUNTIME == containerd ]]; then
  mkdir -p /etc/containerd /etc/cni/net.d
#if final
  if $ENABLE_DOCKER_BRIDGE; then log "WARNING: containerd has no docker bridge"; fi
  mkdir -p /etc/containerd/config.d
  [[ -z $CONTAINERD_CONFIG_FILE ]] || cp -v "$CONTAINERD_CONFIG_FILE" /etc/eks/containerd/containerd-config.toml
#end
  sed -i "s,SANDBOX_IMAGE,$PAUSE_CONTAINER,g" /etc/eks/containerd/containerd-config.toml
#if mv
  mv /etc/eks/containerd/containerd-config.toml /etc/containerd/config.toml
  mv /etc/eks/containerd/sandbox-image.service /etc/systemd/system/sandbox-image.service
  mv /etc/eks/containerd/kubelet-containerd.service /etc/systemd/system/kubelet.service
#if cp
  cp -v /etc/eks/containerd/containerd-config.toml /etc/containerd/config.toml
  cp -v /etc/eks/containerd/sandbox-image.service /etc/systemd/system/sandbox-image.service
  cp -v /etc/eks/containerd/kubelet-containerd.service /etc/systemd/system/kubelet.service
#if mv cp
  ln -sf /run/containerd/containerd.sock /run/dockershim.sock
  systemctl daemon-reload
  systemctl enable containerd
  systemctl restart containerd
  systemctl enable sandbox-image
  systemctl start sandbox-image
#if final
  if ! cmp -s /etc/eks/containerd/containerd-config.toml /etc/containerd/config.toml; then
    cp -v /etc/eks/containerd/containerd-config.toml /etc/containerd/config.toml
    cp -v /etc/eks/containerd/sandbox-image.service /etc/systemd/system/sandbox-image.service
    systemctl daemon-reload
    systemctl enable containerd sandbox-image
    systemctl restart sandbox-image containerd
  fi
  cp -v /etc/eks/containerd/kubelet-containerd.service /etc/systemd/system/kubelet.service
  containerd config dump >/dev/null
#end
elif [[ $CONTAINER_RUNTIME == dockerd ]]; then
  iptables-save >/etc/sysconfig/iptables
#if mv
  mv /etc/eks/iptables-restore.service /etc/systemd/system/iptables-restore.service
#if cp final
  cp -v /etc/eks/iptables-restore.service /etc/systemd/system/iptables-restore.service
#end
  systemctl daemon-reload
  systemctl enable iptables-restore
  [[ -z $DOCKER_CONFIG_JSON ]] || echo "$DOCKER_CONFIG_JSON" >/etc/docker/daemon.json
  if [[ $ENABLE_DOCKER_BRIDGE == true ]]; then
    echo "$(jq '.bridge = "docker0" | ."live-restore" = false' /etc/docker/daemon.json)" >/etc/docker/daemon.json
  fi
  systemctl enable docker.service
  systemctl restart docker
else
  refuse "unknown container runtime: $CONTAINER_RUNTIME"
fi

#if final
mkdir -p /etc/systemd/system/kubelet.service.d
cat >/etc/systemd/system/kubelet.service.d/10-kubelet-args.conf <<EOF
[Service]
Environment='KUBELET_ARGS=$KUBELET_ARGS'
EOF
if [[ -n $KUBELET_EXTRA_ARGS ]]; then
  cat >/etc/systemd/system/kubelet.service.d/30-kubelet-extra-args.conf <<EOF
[Service]
Environment='KUBELET_EXTRA_ARGS=$KUBELET_EXTRA_ARGS'
EOF
fi
[[ ! -x /etc/eks/bootstrap-gpu.sh ]] || /etc/eks/bootstrap-gpu.sh
systemctl daemon-reload
#end
systemctl enable kubelet
systemctl start kubelet
log "INFO: complete"
