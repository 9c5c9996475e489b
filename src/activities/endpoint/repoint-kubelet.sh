#!/bin/sh
# Probes a new address of the API from this node, and with "apply" moves its kubeconfigs there.
# A kubelet that is cut off could start no other pod, so the rollback happens here too.
set -eu
mode=$1 node=$2 server=$3 seconds=$4 backup=$5 own_addresses=$6
umask 077
cd /etc/kubernetes
pending=.slipway/repointing

field() { sed -n "s/^ *\"\{0,1\}$1\"\{0,1\}: *[\"']\{0,1\}\([^\"', ]*\).*/\1/p" "$2" | tr -d '\r' | head -n 1; }

finish() {
  detail=$(printf %s "${2:-}" | tail -c 400 | tr -c ' -~' ' ' | tr -d '\\"')
  printf '{"outcome":"%s","files":"%s","keptLocal":%s,"detail":"%s"}' "$1" "${files# }" "$kept_local" "$detail" >/dev/termination-log
  exit 0
}

# Prints a credential of the kubelet, whether its kubeconfig holds it or names its file.
credential() {
  data=$(field "$1-data" kubelet.conf)
  if [ -n "$data" ]; then printf %s "$data" | base64 -d; else on_host cat "$(field "$1" kubelet.conf)"; fi
}

# Reads this node's Lease at an address, as the kubelet would: with its CA and its client certificate.
read_lease() {
  path=/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/$node
  # kubectl forgets the kubeconfig's name for the server when it is given another address.
  name=$(field tls-server-name kubelet.conf)
  if host_has kubectl; then
    on_host kubectl --kubeconfig /etc/kubernetes/kubelet.conf --server "$1" ${name:+--tls-server-name "$name"} \
      --request-timeout 5s get --raw "$path"
    return
  fi
  scratch=$(on_host mktemp -d /run/slipway.XXXXXX)
  for part in certificate-authority client-certificate client-key; do
    credential "$part" | on_host tee "$scratch/$part" >/dev/null
  done
  code=0 url=$1
  address=${url#https://} && address=${address%%/*}
  [ -z "$name" ] || url=https://$name${url#"https://$address"}
  on_host curl --fail --silent --show-error --max-time 5 --cacert "$scratch/certificate-authority" \
    --cert "$scratch/client-certificate" --key "$scratch/client-key" ${name:+--connect-to "::$address"} "$url$path" || code=$?
  on_host rm -r "$scratch"
  return "$code"
}

renewed_at() {
  { read_lease "$server" || read_lease "$previous"; } 2>/dev/null | sed -n 's/.*"renewTime": *"\([^"]*\)".*/\1/p'
}

# Succeeds when the Lease changes after the old kubelet has gone.
restart_kubelet() {
  on_host timeout 20 systemctl restart kubelet || return 1
  deadline=$(($(date +%s) + seconds))
  while [ "$(date +%s)" -lt "$deadline" ]; do
    now=$(renewed_at)
    [ -z "$now" ] || [ "$now" = "${first:=$now}" ] || return 0
    sleep 1
  done
  return 1
}

replace() {
  cp -p "$1" .slipway/kubeconfig
  cat >.slipway/kubeconfig
  sync
  mv .slipway/kubeconfig "$1"
}

files='' kept_local=false
previous=$(field server kubelet.conf)
[ -n "$previous" ] || finish unsupported "kubelet.conf has no line with its server"
host_has systemctl || finish unsupported "the node has no systemctl"
host_has kubectl || host_has curl || finish unsupported "the node has neither kubectl nor curl"

for file in kubelet.conf admin.conf super-admin.conf; do
  [ -f "$file" ] || continue
  current=$(field server "$file")
  if [ "${current%/}" = "$server" ]; then
    # The node went down before the restart was confirmed.
    [ "$file" != kubelet.conf ] || [ ! -f "$pending" ] || files="$files $file"
    continue
  fi
  for address in $own_addresses; do
    case "$file $current" in "kubelet.conf https://$address:"* | "kubelet.conf https://[$address]:"*) kept_local=true && continue 2 ;; esac
  done
  files="$files $file"
done
[ -n "$files" ] || finish unchanged
answer=$(read_lease "$server" 2>&1) || finish unreachable "$answer"
case "$answer" in *renewTime*) ;; *) finish unreachable "it does not answer as this cluster's API" ;; esac
[ "$mode" = apply ] || finish differs

mkdir -p .slipway
[ ! -f "$pending" ] || backup=$(cat "$pending")
mkdir -p "$backup"
for file in $files; do [ -f "$backup/$file" ] || cp -p "$file" "$backup/$file"; done
[ ! -f "$backup/kubelet.conf" ] || previous=$(field server "$backup/kubelet.conf")
echo "$backup" >"$pending"
sync
for file in $files; do
  changed=$(sed "s|^\( *\"\{0,1\}server\"\{0,1\}: *[\"']\{0,1\}\)[]A-Za-z0-9:/._~%[-]*|\1$server|" "$file")
  printf '%s\n' "$changed" | replace "$file"
done

case "$files" in *kubelet.conf*)
  if ! restart_kubelet; then
    for file in $files; do replace "$file" <"$backup/$file"; done
    on_host timeout 20 systemctl restart kubelet
    rm "$pending"
    finish rolledBack "$previous"
  fi
  ;;
esac
rm "$pending"
finish changed "${first:-}"
