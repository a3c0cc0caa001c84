"""Which files are the data set. Readers and commands all ask `finding.files_of`."""
