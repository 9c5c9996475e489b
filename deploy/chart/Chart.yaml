apiVersion: v2
name: slipway
description: Temporal workers that bring GPU clusters up and keep them running
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: '>=1.27.0-0'
