# The state bucket. Import it if a profiler command has already created it.

locals {
  state_bucket = coalesce(var.state_bucket, "${var.project_id}-dataform-profiler")
  other_state_buckets = try([
    for bucket in data.google_storage_buckets.existing.buckets : bucket.name
    if try(bucket.labels["managed-by"], "") == "dataform-profiler" && bucket.name != local.state_bucket
  ], [])
  lifecycle_rule = jsondecode(file("${local.root}/deploy/bucket-lifecycle.json")).rule[0]
}

data "google_storage_buckets" "existing" {
  project    = var.project_id
  depends_on = [google_project_service.api]
}

resource "google_storage_bucket" "state" {
  project                     = var.project_id
  name                        = local.state_bucket
  location                    = var.location
  labels                      = { managed-by = "dataform-profiler" }
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  deletion_policy             = "ABANDON" # it records which columns are protected

  lifecycle_rule {
    action {
      type = local.lifecycle_rule.action.type
    }
    condition {
      age            = local.lifecycle_rule.condition.age
      matches_prefix = local.lifecycle_rule.condition.matchesPrefix
    }
  }

  lifecycle {
    ignore_changes = [name, location] # either would replace the bucket with an empty one

    precondition {
      condition     = length(local.other_state_buckets) == 0
      error_message = "The state is in ${join(", ", local.other_state_buckets)}. Set state_bucket to that bucket."
    }
    postcondition {
      condition     = self.name == local.state_bucket
      error_message = "The state is in ${self.name}. Set state_bucket to that bucket."
    }
    postcondition {
      condition     = tostring(self.project_number) == tostring(local.project_number)
      error_message = "The bucket ${self.name} belongs to another project. Set state_bucket."
    }
  }
}

resource "google_storage_bucket_iam_member" "grant" {
  for_each   = { for it in local.roles_on["state-bucket"] : "${it.account} ${it.role}" => it }
  bucket     = google_storage_bucket.state.name
  role       = "projects/${var.project_id}/roles/${local.role_prefix}.${each.value.role}"
  member     = "serviceAccount:${local.emails[each.value.account]}"
  depends_on = [google_project_iam_custom_role.role, google_service_account.account]
}
