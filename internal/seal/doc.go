// Package seal encrypts the values of a job's env and secret for the runners that may
// take the job, with the curve keys of nkeys.
//
// What always holds:
//
//   - A box opens only with the private key of its Destination, and only for the
//     Purpose that it was sealed for. So a caller who has seen one cannot use it in a job
//     of its own.
//   - No error shows a value or a private key.
package seal
