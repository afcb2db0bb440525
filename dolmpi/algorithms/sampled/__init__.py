"""The default solver for sampled gradients: tracking DOL, averaged, with ever less noise."""
