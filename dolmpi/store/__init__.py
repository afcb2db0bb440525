"""The folders of runs and sweeps: their files' names, their manifests, and writing safely."""
