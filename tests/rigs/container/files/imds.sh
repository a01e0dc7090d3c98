#!/bin/bash
# Prints one item of instance metadata. Its default address is the rig's, never the real one.
address=http://${IMDS_ENDPOINT:-127.0.0.1:1338}
token=/tmp/imds-token
for ((try = 0; try <= ${IMDS_RETRIES:-10}; try++)); do
  ((try > 1)) && sleep "${IMDS_RETRY_DELAY_SECONDS:-1}"
  if ((try)) || [[ ! -s $token ]]; then
    curl -sf -m 30 -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 900' -o $token \
      "$address/latest/api/token" || continue
  fi
  curl -sf -m 30 -H "X-aws-ec2-metadata-token: $(<$token)" "$address/${1#/}" && exit
done
echo "imds: no answer for $1" >&2
exit 1
