# The one that the preset names for this algorithm and task, or else mlp (default)
{}
