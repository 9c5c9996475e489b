apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway
rules:
  - apiGroups:
      - apps
    resources:
      - daemonsets
    verbs:
      - list
      - patch
  - apiGroups:
      - ''
    resources:
      - configmaps
    verbs:
      - delete
      - get
      - list
  - apiGroups:
      - ''
    resources:
      - events
    verbs:
      - create
  - apiGroups:
      - karpenter.sh
    resources:
      - nodepools
    verbs:
      - list
  - apiGroups:
      - ''
    resources:
      - nodes
    verbs:
      - get
      - list
      - patch
  - apiGroups:
      - ''
    resources:
      - pods
    verbs:
      - delete
      - list
      - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway
  namespace: default
rules:
  - apiGroups:
      - ''
    resources:
      - events
    verbs:
      - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway
  namespace: kube-system
rules:
  - apiGroups:
      - coordination.k8s.io
    resources:
      - leases
    verbs:
      - delete
      - get
  - apiGroups:
      - ''
    resources:
      - namespaces
    verbs:
      - get
