// Package excerpt chooses lines from the visible text of a job's output: those that
// match a pattern, the last ones, or those that say what failed.
//
// Lines are numbered from 1 in the same way everywhere, so a number in one excerpt can
// be looked for in another. Each function takes time linear in the size of the text.
package excerpt
