# A stand-in: the vendor publishes no definition.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: linodenodeclasses.karpenter.linode.sh
spec:
  group: karpenter.linode.sh
  scope: Cluster
  names: { kind: LinodeNodeClass, plural: linodenodeclasses }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                imageName: { type: string }
                rke2Version: { type: string }
                privateIP: { type: boolean }
                scriptUrl: { type: string }
                subnetID: { type: integer }
                firewallID: { type: integer }
