# A peer of `./dev bench average`. The two MPIs cannot share an environment.
channels: [conda-forge, nodefaults]
dependencies: [openmpi=5.0]
