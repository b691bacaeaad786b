"""Public prostate data sets as they are downloaded, one file each, and the file that joins several."""
