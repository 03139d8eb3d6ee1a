command: [sh, -c, 'echo "$GREETING $SEED"; until [ -e go ]; do sleep 0.02; done']
workdir: ..
env: {SEED: 007}
stop_grace: 5s
