"""`epoch` for continuous plants. docs/continuous.md has the method, and says which file holds each part."""
