module observed

go 1.24
