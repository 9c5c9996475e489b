# Brings a cluster up through a shared Temporal and its workers. A rerun of the job joins the run in flight.
name: Bring up
on: workflow_dispatch
jobs:
  bring-up:
    runs-on: ubuntu-latest
    env:
      TEMPORAL_ADDRESS: ${{ vars.TEMPORAL_ADDRESS }}
      TEMPORAL_NAMESPACE: ${{ vars.TEMPORAL_NAMESPACE }}
      TEMPORAL_API_KEY: ${{ secrets.TEMPORAL_API_KEY }}
      # The workers' public key: the kubeconfig travels sealed to it.
      SLIPWAY_SEAL_TO: ${{ vars.SLIPWAY_SEAL_TO }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 24 }
      # Your package.json names Slipway by its git URL or its packed file.
      - run: npm ci
      - env:
          CLUSTER_KUBECONFIG: ${{ secrets.CLUSTER_KUBECONFIG }}
        run: |
          printenv CLUSTER_KUBECONFIG > "$RUNNER_TEMP/kubeconfig"
          npx --no slipway bring-up --kubeconfig "$RUNNER_TEMP/kubeconfig" --cluster-name gpu-1 --verify
