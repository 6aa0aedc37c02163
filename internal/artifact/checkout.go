package artifact

// CheckoutVariable tells a confined job's sandbox program where the job's checkout is, so
// that it can let the job write there. No job inherits it.
const CheckoutVariable = "JOBCAR_CHECKOUT"
