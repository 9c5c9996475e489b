# Serves the run from the job itself, so no standing worker is needed. A retried job resumes the run.
# TEMPORAL_ADDRESS is a CI variable, and CLUSTER_KUBECONFIG one of type File.
bring-up:
  image: node:24
  resource_group: gpu-1
  retry: 2
  script:
    # Your package.json names Slipway by its git URL or its packed file.
    - npm ci
    - npx --no slipway bring-up --kubeconfig "$CLUSTER_KUBECONFIG" --cluster-name gpu-1 --local-worker --json > result.json
  artifacts:
    when: always
    paths: [result.json]
