"""The nonparametric experts that complement the additive model, and their combination."""
