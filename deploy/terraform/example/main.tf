variable "project_id" {
  description = "The project in which Dataform runs its BigQuery jobs."
  type        = string
}

variable "alert_email" {
  description = "The recipient of the alerts."
  type        = string
}

resource "google_monitoring_notification_channel" "team" {
  project      = var.project_id
  display_name = "Data team"
  type         = "email"
  labels       = { email_address = var.alert_email }
}

module "profiler" {
  source = "./.."

  project_id           = var.project_id
  location             = "us-central1"
  sa_dataform          = ["dataform@${var.project_id}.iam.gserviceaccount.com"]
  trigger              = "sink"
  notification_channel = [google_monitoring_notification_channel.team.name]
}

output "service_account" {
  value = module.profiler.service_account
}

output "environment" {
  value = module.profiler.environment
}
