"""Finding a start and fitting the Gaussian reference. A poor fit costs speed, never accuracy."""
