command: [sh, -c, 'echo "$GREETING $SEED"; exit 3']
workdir: ..
env: {SEED: 007}
