"""The models behind the normalisation: `dual-imrunet-plus` and `autoencoder`."""
