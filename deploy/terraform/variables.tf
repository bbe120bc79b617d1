# Each variable corresponds to a setting of deploy.sh. See deploy.sh --help.

variable "project_id" {
  description = "The project for the function, and by default for the jobs and scans."
  type        = string

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{4,28}[a-z0-9]$", var.project_id))
    error_message = "Expected a project id such as my-project."
  }
}

variable "location" {
  description = "The function's region."
  type        = string

  validation {
    condition     = can(regex("^[a-z]+-[a-z]+[0-9]+$", var.location))
    error_message = "Expected a region such as us-central1."
  }
}

variable "sa_dataform" {
  description = "The accounts that Dataform runs as. * is a wildcard."
  type        = list(string)

  validation {
    condition     = length(var.sa_dataform) > 0 && alltrue([for it in var.sa_dataform : can(regex("^[A-Za-z0-9_.+'%@*-]*[@*][A-Za-z0-9_.+'%@*-]*$", it))])
    error_message = "Expected at least one e-mail address, or a pattern with *."
  }
}

variable "profiler_config" {
  description = "The path of the rules file. Default: the repository's profiler.toml."
  type        = string
  default     = null
}

variable "state_bucket" {
  description = "The state bucket, which `terraform destroy` does not delete. Default: PROJECT_ID-dataform-profiler."
  type        = string
  default     = null

  validation {
    condition     = var.state_bucket == null || can(regex("^[a-z0-9][a-z0-9_-]{1,61}[a-z0-9]$", var.state_bucket))
    error_message = "Expected a bucket name without gs:// or dots."
  }

  validation {
    condition     = !can(regex("^(run-sources|gcf-v2-sources|gcf-v2-uploads)-", coalesce(var.state_bucket, "${var.project_id}-")))
    error_message = "The build account can read run-sources-* and gcf-v2-* buckets. Choose another name."
  }
}

variable "datasets" {
  description = "What the function may access. Default: all of project_id."
  type        = list(string)
  default     = null

  validation {
    condition     = try(length(var.datasets) > 0 && alltrue([for it in var.datasets : can(regex("^[a-z][a-z0-9-]{4,28}[a-z0-9]([.]([A-Za-z0-9_]+[*]?|[*]))?$", it))]), var.datasets == null)
    error_message = "Expected at least one project, project.dataset or project.prefix*."
  }

  validation {
    condition     = var.datasets != null || length(setsubtract(concat(var.job_projects, var.job_folders), [var.project_id])) == 0
    error_message = "datasets is required with jobs in other projects."
  }
}

variable "export_datasets" {
  description = "The datasets of the rules' export tables."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for it in var.export_datasets : can(regex("^[a-z][a-z0-9-]{4,28}[a-z0-9][.][A-Za-z0-9_]+$", it))])
    error_message = "Expected project.dataset."
  }
}

variable "quality_scans" {
  description = "Ignored: the permissions for quality scans are always granted."
  type        = bool
  default     = false
}

variable "catalog_publishing" {
  description = "Grants what rules with `catalog = true` need."
  type        = bool
  default     = false
}

variable "notification_channel" {
  description = "The Cloud Monitoring channels to alert, by id or full name. Default: no alerts."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for it in var.notification_channel : can(regex("^(projects/[a-z0-9-]+/notificationChannels/)?[0-9]+$", it))])
    error_message = "Expected a channel's id, or projects/PROJECT/notificationChannels/ID."
  }
}

variable "sweep_schedule" {
  description = "When the sweep runs, as a cron schedule in UTC, or off."
  type        = string
  default     = "0 12 * * *"

  validation {
    condition     = can(regex("^(off|[0-9*,/-]+( +[0-9A-Za-z*,/-]+){4})$", var.sweep_schedule))
    error_message = "Expected off, or a cron schedule of five fields."
  }
}

variable "trigger" {
  description = "audit, or sink to filter the entries in a log sink."
  type        = string
  default     = "audit"

  validation {
    condition     = contains(["audit", "sink"], var.trigger)
    error_message = "Expected audit or sink."
  }

  validation {
    condition     = var.trigger == "sink" || length(setsubtract(concat(var.job_projects, var.job_folders), [var.project_id])) == 0
    error_message = "An audit trigger sees one project, so job_projects and job_folders need a sink."
  }
}

variable "job_projects" {
  description = "The projects that run Dataform's jobs. Default: project_id, unless job_folders is set."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for it in var.job_projects : can(regex("^[a-z][a-z0-9-]{4,28}[a-z0-9]$", it))])
    error_message = "Expected project ids."
  }
}

variable "job_folders" {
  description = "The folders whose projects run Dataform's jobs."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for it in var.job_folders : can(regex("^(folders/)?[0-9]+$", it))])
    error_message = "Expected folders' numbers."
  }
}

variable "scan_projects" {
  description = "The projects that the rules name in `scan_project`."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for it in var.scan_projects : can(regex("^[a-z][a-z0-9-]{4,28}[a-z0-9]$", it))])
    error_message = "Expected project ids."
  }
}

variable "scan_regions" {
  description = "The regions that get a run queue of their own. Default: us-central1, europe-west1 and location."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for it in var.scan_regions : can(regex("^[a-z]+-[a-z]+[0-9]+$", it))])
    error_message = "Expected regions such as us-central1."
  }
}

variable "runs_per_minute" {
  description = "Your Dataplex quota of scan runs for one caller."
  type        = number
  default     = 30

  validation {
    condition     = can(regex("^[1-9][0-9]{0,3}$", var.runs_per_minute))
    error_message = "Expected a whole number from 1 to 9999."
  }
}

variable "service_name" {
  description = "Names the function and everything around it."
  type        = string
  default     = "dataform-profiler"

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{4,20}[a-z0-9]$", var.service_name))
    error_message = "Expected 6 to 22 lower-case letters, digits or dashes."
  }
}

variable "queue_location" {
  description = "The region of the queues and the sweep's job. Default: location."
  type        = string
  default     = null

  validation {
    condition     = var.queue_location == null || can(regex("^[a-z]+-[a-z]+[0-9]+$", var.queue_location))
    error_message = "Expected a region such as us-central1."
  }
}

variable "base_image" {
  description = "The function's runtime."
  type        = string
  default     = "python314"
}

variable "max_instances" {
  description = "The maximum number of instances of the function."
  type        = number
  default     = 10

  validation {
    condition     = can(regex("^[1-9][0-9]{0,3}$", var.max_instances))
    error_message = "Expected a whole number from 1 to 9999."
  }
}
