# Runs kserve_predictor.py on up to four machines, each behind KServe's batcher.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: translator
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 4
    batcher:
      maxBatchSize: 8
      maxLatency: 20 # Milliseconds.
    containers:
      - name: kserve-container
        image: YOUR_IMAGE # With gemmsmith[torch], transformers, kserve and this example.
        command: [python, kserve_predictor.py]
        resources:
          requests: { cpu: "2", memory: 3Gi }
          limits: { cpu: "2", memory: 3Gi }
