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
  - apiGroups:
      - apps
    resources:
      - replicasets
    verbs:
      - list
  - apiGroups:
      - apps
    resources:
      - statefulsets
    verbs:
      - list
  - apiGroups:
      - kubeflow.org
    resources:
      - mpijobs
    verbs:
      - list
  - apiGroups:
      - kubevirt.io
    resources:
      - kubevirts
    verbs:
      - list
  - apiGroups:
      - kubevirt.io
    resources:
      - virtualmachineinstances
    verbs:
      - list
  - apiGroups:
      - node.k8s.io
    resources:
      - runtimeclasses
    verbs:
      - create
      - delete
      - list
  - apiGroups:
      - ''
    resources:
      - nodes
    verbs:
      - list
      - watch
  - apiGroups:
      - ''
    resources:
      - pods
    verbs:
      - list
      - watch
  - apiGroups:
      - ray.io
    resources:
      - rayclusters
    verbs:
      - list
  - apiGroups:
      - ray.io
    resources:
      - rayjobs
    verbs:
      - list
  - apiGroups:
      - resource.k8s.io
    resources:
      - resourceclaims
    verbs:
      - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway
  namespace: kube-system
rules:
  - apiGroups:
      - ''
    resources:
      - namespaces
    verbs:
      - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway
  namespace: own
rules:
  - apiGroups:
      - apps
    resources:
      - daemonsets
    verbs:
      - delete
  - apiGroups:
      - ''
    resources:
      - configmaps
    verbs:
      - create
      - delete
      - list
  - apiGroups:
      - ''
    resources:
      - events
    verbs:
      - create
