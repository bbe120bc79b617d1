"""The script that the product is compared with, as a deployable function."""
