#!/bin/sh
# Prints the API server's certificate for kubelets, and its key. Run it only by exec.
set -eu
cat "$1/apiserver-kubelet-client.crt"
echo '#key'
cat "$1/apiserver-kubelet-client.key"
