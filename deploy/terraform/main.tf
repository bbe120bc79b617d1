# The defaults that depend on other variables, the APIs and the accounts.

locals {
  root           = "${path.module}/../.."
  labels         = { managed-by = "terraform" } # deploy.sh refuses to modify such a function
  queue_location = coalesce(var.queue_location, var.location)
  datasets       = distinct(coalesce(var.datasets, [var.project_id]))
  scan_projects  = distinct(concat([var.project_id], var.scan_projects))
  scan_regions   = distinct(coalescelist(var.scan_regions, ["us-central1", "europe-west1", var.location]))
  job_folders    = distinct([for folder in var.job_folders : "folders/${trimprefix(folder, "folders/")}"])
  job_projects   = distinct(length(concat(var.job_projects, var.job_folders)) == 0 ? [var.project_id] : var.job_projects)
  has_sink       = var.trigger == "sink"
  has_sweep      = var.sweep_schedule != "off"
  has_alerts     = length(var.notification_channel) > 0

  apis = compact([
    "artifactregistry", "bigquery", "cloudbuild", "cloudfunctions", "cloudresourcemanager",
    "cloudtasks", "dataplex", "eventarc", "iam", "logging", "pubsub", "run", "storage",
    local.has_sweep ? "cloudscheduler" : "", local.has_alerts ? "monitoring" : "",
  ])
  project_apis = distinct(concat(
    [for api in local.apis : "${var.project_id}/${api}"],
    flatten([for project in local.scan_projects : ["${project}/bigquery", "${project}/dataplex"]]),
  ))

  account_ids = {
    function = var.service_name
    invoker  = "${var.service_name}-invoker"
    builder  = "${var.service_name}-build"
  }
  agents = merge(
    { for service in ["eventarc", "pubsub"] : "${service}-agent" => { service = service, project = var.project_id } },
    { for project in local.scan_projects : "dataplex-agent/${project}" => { service = "dataplex", project = project } },
  )
  emails = merge(
    { for name, id in local.account_ids : name => "${id}@${var.project_id}.iam.gserviceaccount.com" },
    {
      for name, agent in local.agents :
      name => "service-${data.google_project.scans[agent.project].number}@gcp-sa-${agent.service}.iam.gserviceaccount.com"
    },
  )
  project_number = data.google_project.scans[var.project_id].number
}

data "google_project" "scans" {
  for_each   = toset(local.scan_projects)
  project_id = each.key
}

resource "google_project_service" "api" {
  for_each           = toset(local.project_apis)
  project            = split("/", each.key)[0]
  service            = "${split("/", each.key)[1]}.googleapis.com"
  disable_on_destroy = false
}

resource "google_service_account" "account" {
  for_each     = local.account_ids
  project      = var.project_id
  account_id   = each.value
  display_name = each.value
  depends_on   = [google_project_service.api]
}

# Google creates service agents on first use, but the grants and the trigger need them earlier.
resource "google_project_service_identity" "agent" {
  provider   = google-beta
  for_each   = local.agents
  project    = each.value.project
  service    = "${each.value.service}.googleapis.com"
  depends_on = [google_project_service.api]
}
