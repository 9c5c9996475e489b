#!/bin/sh
# Prints the CA's certificate, or with some bytes in base64, their signature. The CA's key is only read by OpenSSL.
set -eu
pki=$1

[ -f "$pki/ca.key" ] || exit 0
if [ $# = 1 ]; then
  sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' "$pki/ca.crt"
  exit
fi
host_has openssl || {
  echo "the node has no openssl. Install it there" >&2
  exit 1
}
printf %s "$2" | base64 -d | on_host openssl dgst -sha256 -sign "$pki/ca.key" | base64
