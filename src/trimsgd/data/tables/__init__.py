"""Tables: from a CSV file's cells, through typed columns, to a model's inputs."""
