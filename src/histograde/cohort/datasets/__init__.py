"""This package reads public prostate data sets as they are downloaded, and the TOML file that joins several."""
