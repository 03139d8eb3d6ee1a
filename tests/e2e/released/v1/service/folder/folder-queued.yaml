command: [sh, -c, 'echo "$GREETING $SEED"; echo "GPUs $CUDA_VISIBLE_DEVICES"; until [ -e go ]; do sleep 0.02; done']
workdir: ..
env: {SEED: 007}
