"""The simulation of steps, signals and children, through deploys that add, remove and reorder checkpoints."""
