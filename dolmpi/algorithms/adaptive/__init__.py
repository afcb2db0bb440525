"""The default solver for exact gradients: tracking DOL, steered by Anderson mixing."""
