cmake_minimum_required(VERSION 3.14)
project(primes C)
include(../RBolt.cmake)

add_executable(primes ../../primes.c)
rbolt_optimize(primes PROFILE primes.yaml TRAIN {} 100000)
