apiVersion: v2
name: karpenter
description: A stand-in for the vendor's chart, which is not public
version: 0.1.0
