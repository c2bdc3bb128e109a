//go:build far

package main

// This lies between the old code and the new.
var ballast [200 << 20]byte

func init() { ballast[len(ballast)-1] = 1 }
