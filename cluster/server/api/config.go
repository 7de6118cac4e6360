package api

import (
	"context"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/cluster/config/yamldoc"
	"github.com/heddle-scheduler/heddle/messages"
)

func (s *Server) addConfigRoutes() {
	// JSON escaping enlarges the YAML text.
	const maxBody = 4 * yamldoc.MaxBytes
	// A notify command may contain a secret, so reads are restricted to admins too.
	Handle(s, Route{
		Pattern: "GET /v1/config", Summary: "Read the configuration as it was applied", Access: Admins,
	}, s.showConfig)
	Handle(s, Route{
		Pattern: "GET /v1/config/resolved", Summary: "Read all effective settings", Access: Admins,
	}, s.showResolvedConfig)
	Handle(s, Route{
		Pattern: "POST /v1/config/plan", Summary: "Preview the changes of a configuration", Access: Admins,
		IsReadOnly: true, MaxBody: maxBody,
	}, s.planConfig)
	Handle(s, Route{
		Pattern: "PUT /v1/config", Summary: "Replace the configuration", Access: Admins, MaxBody: maxBody,
	}, s.applyConfig)
}

type configInput struct{ Body client.Config }

func (s *Server) getCurrentConfig(ctx context.Context) (*messages.Config, error) {
	return Ask[*messages.Config](ctx, s, messages.Queues, &messages.GetConfig{})
}

// getDeclaredConfig returns the configuration as applied, without later changes by placement rules and commands.
func (s *Server) getDeclaredConfig(ctx context.Context) (*messages.Config, error) {
	currentConfig, err := s.getCurrentConfig(ctx)
	if err != nil {
		return nil, err
	}
	if currentConfig.Source == "" {
		return currentConfig, nil
	}
	if declaredConfig, err := config.Parse(config.GetDeclaredYAML(currentConfig)); err == nil {
		declaredConfig.Channels = currentConfig.Channels // The source may refer to stored secrets.
		return declaredConfig, nil
	}
	return currentConfig, nil
}

func (s *Server) showConfig(ctx context.Context, _ *Caller, _ *NoInput) (client.Config, error) {
	currentConfig, err := s.getCurrentConfig(ctx)
	if err != nil {
		return client.Config{}, err
	}
	return client.Config{YAML: config.GetDeclaredYAML(config.HideSecrets(currentConfig))}, nil
}

func (s *Server) showResolvedConfig(ctx context.Context, _ *Caller, _ *NoInput) (client.Config, error) {
	currentConfig, err := s.getCurrentConfig(ctx)
	if err != nil {
		return client.Config{}, err
	}
	return client.Config{YAML: config.FormatResolvedConfig(config.HideSecrets(currentConfig))}, nil
}

// compareConfig parses configYAML, and lists its differences from the last applied configuration.
func (s *Server) compareConfig(ctx context.Context, configYAML string) (*messages.Config, client.ConfigPlan, error) {
	plan := client.ConfigPlan{Changes: []client.ConfigChange{}, Applicable: true}
	newConfig, err := config.Parse(configYAML)
	if err != nil {
		return nil, plan, messages.AsFailure(err)
	}
	declaredConfig, err := s.getDeclaredConfig(ctx)
	if err == nil {
		err = config.RestoreSecrets(newConfig, declaredConfig)
	}
	if err != nil {
		return nil, plan, err
	}
	for _, c := range config.Diff(declaredConfig, newConfig) {
		plan.Changes = append(plan.Changes, client.ConfigChange{
			Kind: string(c.Kind), Queue: string(c.Queue), Setting: c.Setting, From: c.OldValue, To: c.NewValue,
		})
	}
	return newConfig, plan, nil
}

func (s *Server) planConfig(ctx context.Context, caller *Caller, input *configInput) (client.ConfigPlan, error) {
	newConfig, plan, err := s.compareConfig(ctx, input.Body.YAML)
	if err == nil {
		_, err = s.SendCommand(ctx, messages.Queues,
			&messages.ApplyConfig{RequestingUser: caller.User, Config: *newConfig, DryRun: true})
	}
	var triggerWarnings []string
	if err == nil {
		triggerWarnings, err = s.checkTriggers(ctx, newConfig)
	}
	if HasCode(err, messages.CodeConflict) {
		plan.Applicable, plan.Problem = false, err.Error()
		return plan, nil
	}
	if err == nil {
		err = s.simulateConfig(ctx, newConfig, &plan)
	}
	plan.Warnings = append(plan.Warnings, triggerWarnings...)
	return plan, err
}

func (s *Server) applyConfig(ctx context.Context, caller *Caller, input *configInput) (client.ConfigPlan, error) {
	newConfig, plan, err := s.compareConfig(ctx, input.Body.YAML)
	s.admissionLock.Lock()
	defer s.admissionLock.Unlock()
	if err == nil {
		plan.Warnings, err = s.checkTriggers(ctx, newConfig)
	}
	if err == nil {
		// Do not retry: a large configuration can exceed initialRetryTimeout, and each retry would be applied in full.
		_, err = AskOnce[*messages.Done](ctx, s, messages.Queues,
			&messages.ApplyConfig{RequestingUser: caller.User, Config: *newConfig})
	}
	return plan, err
}
