import fc from 'fast-check';

fc.configureGlobal({ seed: 20_261_225, numRuns: 200 });

// The tests must never reach the developer's own Temporal, cluster or proxy.
for (const name of Object.keys(process.env)) {
  if (
    /^(TEMPORAL_|OTEL_|KUBECONFIG$|KUBERNETES_|(https?|no)_proxy$)|^SLIPWAY_(?!CACHE_DIR|TEST_|DOWNLOAD_)/i.test(name)
  )
    delete process.env[name];
}
// Temporal and Kubernetes then take more memory, and far less of the processor.
process.env.GOGC = '400';
process.env.TEMPORAL_CONFIG_FILE = '/dev/null';
