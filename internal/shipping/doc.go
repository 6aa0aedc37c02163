// Package shipping carries the files that a result points to from a job's runner to an
// owner in another home, so that they outlive the runner.
//
// The parts of a result are every file in the job's kept directory, and the end of its
// output. Small ones travel inside the result. Otherwise a Shipper stores them all as one
// body (see package blob) before the outbox publishes the result. A Reader opens a part
// by name, whether it is on this home's disk or was shipped.
//
// What always holds: a result that is published names each part, and either the part is
// in JetStream or the result's Omitted says that it is not.
package shipping

// Output names the part that is the job's output. Each other part has the name of its
// file in the job's kept directory.
const Output = ".output"
