"""Every launcher. To add one, write a module here that defines a `Launcher`, and list it below.

`placer verify` imports these modules in every rank, so they must not load NumPy or Pydantic.
"""

from placer.launch.launchers import deepspeed, mpi, slurm, torchrun

# In the order of LAUNCH.md's table.
LAUNCHERS = (
    slurm.SLURM,
    torchrun.TORCHRUN,
    mpi.OPEN_MPI,
    mpi.MPICH,
    deepspeed.DEEPSPEED,
)
SCRIPTS = tuple(script for launcher in LAUNCHERS for script in launcher.scripts)
