apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway
rules:
  - apiGroups:
      - amd.com
    resources:
      - deviceconfigs
    verbs:
      - list
  - apiGroups:
      - apps
    resources:
      - daemonsets
    verbs:
      - list
      - watch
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
      - ''
    resources:
      - events
    verbs:
      - list
      - watch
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
      - ''
    resources:
      - namespaces
    verbs:
      - create
      - get
  - apiGroups:
      - node.k8s.io
    resources:
      - runtimeclasses
    verbs:
      - create
      - get
      - list
      - watch
  - apiGroups:
      - ''
    resources:
      - nodes
    verbs:
      - list
      - watch
  - apiGroups:
      - nvidia.com
    resources:
      - clusterpolicies
    verbs:
      - list
  - apiGroups:
      - nvidia.com
    resources:
      - gpuclusters
    verbs:
      - list
  - apiGroups:
      - ''
    resources:
      - pods
    verbs:
      - list
      - watch
  - apiGroups:
      - ''
    resources:
      - pods/log
    verbs:
      - get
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
      - deviceclasses
    verbs:
      - list
  - apiGroups:
      - resource.k8s.io
    resources:
      - devicetaintrules
    verbs:
      - list
  - apiGroups:
      - resource.k8s.io
    resources:
      - resourceclaims
    verbs:
      - list
  - apiGroups:
      - resource.k8s.io
    resources:
      - resourceslices
    verbs:
      - list
      - watch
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
      - controllerrevisions
    verbs:
      - list
  - apiGroups:
      - apps
    resources:
      - daemonsets
    verbs:
      - create
      - get
      - patch
      - update
  - apiGroups:
      - ''
    resources:
      - configmaps
    verbs:
      - create
      - delete
      - get
      - list
      - patch
  - apiGroups:
      - ''
    resources:
      - events
    verbs:
      - create
  - apiGroups:
      - ''
    resources:
      - pods
    verbs:
      - delete
