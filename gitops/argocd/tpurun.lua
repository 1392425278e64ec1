-- Argo CD's health check for a TPURun. Like a Job, it is Progressing until it ends.
local status = obj.status or {}
local outcomes = { Succeeded = "Healthy", Failed = "Degraded", Cancelled = "Degraded" }
local diagnosis = status.phase == "Running" and status.diagnosis or {}

-- An outcome is final, whichever generation of the spec it was reached under.
return {
  status = outcomes[status.phase] or "Progressing",
  message = diagnosis.message or status.message or "Waiting for the operator to see this run.",
}
