command: [sh, -c, 'echo "$GREETING $SEED"; until [ -e go ]; do sleep 0.02; done']
workdir: ..
env: {SEED: 007}
hook: {name: powersgd, rank: 8}
restart: {max: 1}
