command: [sh, -c, 'echo "$GREETING $SEED"; exit 0']
workdir: ..
env: {SEED: 007}
