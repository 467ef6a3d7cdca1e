"""The Hopfield-RUDDER paper's comparison."""
