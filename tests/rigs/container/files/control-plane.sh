# Starts etcd and the API server inside their container, and offers the latter as /rig/api.sock.
set -e
systemctl is-system-running --wait >/dev/null || true
echo 'admin,admin,1,system:masters
node,system:node:ip-10-0-0-10.us-west-2.compute.internal,2,system:nodes
stranger,stranger,3' >/rig/tokens
systemd-run -qu etcd -p Type=notify /opt/kubernetes/etcd --data-dir /run/etcd \
  --listen-peer-urls http://127.0.0.1:2380 --listen-client-urls http://127.0.0.1:2379 \
  --advertise-client-urls http://127.0.0.1:2379
systemd-run -qu apiserver -p Restart=always -E GOGC=400 /opt/kubernetes/kube-apiserver \
  --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
  --endpoint-reconciler-type none --service-cluster-ip-range 10.100.0.0/16 \
  --tls-cert-file /rig/pki/server.crt --tls-private-key-file /rig/pki/server.key \
  --token-auth-file /rig/tokens --authorization-mode Node,RBAC \
  --enable-admission-plugins NodeRestriction --enable-priority-and-fairness=false \
  --service-account-issuer https://api.cluster.test \
  --service-account-key-file /rig/pki/server.crt \
  --service-account-signing-key-file /rig/pki/server.key
systemd-run -qu api-socket --socket-property=ListenStream=/rig/api.sock \
  /usr/lib/systemd/systemd-socket-proxyd 127.0.0.1:6443
