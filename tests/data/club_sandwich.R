# Writes clustered.csv, and clubSandwich's CR2 tables for it. Run it in this folder: Rscript club_sandwich.R
library(clubSandwich)
set.seed(1)
cluster <- rep(1:16, c(1, 2, 3, 5, 5, 8, 8, 8, 12, 12, 15, 20, 25, 30, 66, 80))
n <- length(cluster)
rows <- data.frame(cluster, x = round(rnorm(n), 2), level = round(rnorm(16), 2)[cluster], few = (cluster %in% c(9, 12, 15)) * 1)
rows$small <- (cluster == 13) * 1
rows$large <- (cluster == 16) * 1
chance <- plogis(1.5 * rows$x + rows$level / 2 + rnorm(16)[cluster] / 2)
rows$y <- rbinom(n, 1, chance)
rows$trials <- sample(2:9, n, TRUE)
rows$hits <- rbinom(n, rows$trials, chance)
write.csv(rows, "clustered.csv", row.names = FALSE)

exact <- glm.control(1e-14, 100)
models <- list(
  logit = glm(y ~ x + level + few, binomial, rows, control = exact),
  probit = glm(y ~ x + level + few, binomial("probit"), rows, control = exact),
  trials = glm(hits / trials ~ x + level + few, binomial, rows, weights = trials, control = exact),
  marked = glm(y ~ x + small + large, binomial, rows, control = exact),
  squares = lm(y ~ x + level + few, rows)
)
tables <- lapply(names(models), function(model) {
  test <- coef_test(models[[model]], "CR2", cluster = cluster)
  ends <- conf_int(models[[model]], "CR2", cluster = cluster)
  data.frame(model, se = test$SE, dof = test$df_Satt, p = test$p_Satt, lower = ends$CI_L, upper = ends$CI_U)
})
write.csv(do.call(rbind, tables), "club_sandwich.csv", row.names = FALSE)
