-- Argo CD's health check for a TPUSystem. It agrees with kstatus: only Stalled is a failure.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the operator to see this spec." }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready, stalled = conditions.Ready or {}, conditions.Stalled or {}

if stalled.status == "True" then
  return { status = "Degraded", message = stalled.message }
end
-- A system that is shut down on request is Ready too. Suspended would hold up the next sync wave.
if ready.status == "True" then
  return { status = "Healthy", message = ready.message }
end
return { status = "Progressing", message = ready.message }
