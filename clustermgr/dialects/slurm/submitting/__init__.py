"""From the options of sbatch, srun and salloc to a submission.

directives  a batch script, and its #SBATCH lines
options     those that all three share, and those that are not honoured
resources   the submission that they make
amounts     nodes, tasks, CPUs, GPUs and memory
conditions  node lists, features and dependencies
variables   SLURM_* and --export
patterns    the names of output files
batch_step  the shell lines that start a batch script
"""
