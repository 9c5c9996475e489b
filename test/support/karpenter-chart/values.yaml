image: karpenter
# Makes the chart fail with an error that quotes the secrets.
leak: false
rancherLinode:
  cluster: { server: '', token: '', rootPass: '', linodeToken: '' }
