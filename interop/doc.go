// Package interop tests the library against servers that this project did not
// write. The script interop/run installs them and runs the tests.
package interop
