"""The inference engine: from a NumPyro model and its statistics to an `xarray.DataTree`."""
